"""What a feature set's components still know of ALFF, FNC and age."""
