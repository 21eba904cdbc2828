"""What a methods paragraph says about the encoder behind a feature set."""

from collections.abc import Iterator

from fedaudit.config.models import INPUT_LAYER, METHODS_FACT
from fedaudit.results.schema import Results

REFERENCES = {
    "Fang et al. 2025": "Fang, Y., et al. (2025). ACTION: Augmentation and computation toolbox for brain network "
    "analysis with functional MRI. NeuroImage.",
    "Kim et al. 2023": "Kim, P. Y., et al. (2023). SwiFT: Swin 4D fMRI Transformer. Advances in Neural Information "
    "Processing Systems, 36.",
    "Ortega Caro et al. 2024": "Ortega Caro, J., et al. (2024). BrainLM: A foundation model for brain activity "
    "recordings. International Conference on Learning Representations.",
}
_TITLES = {
    "swift": "SwiFT (Kim et al. 2023)",
    "action_transformer": "ACTION's Transformer (Fang et al. 2025), which reads absolute correlations between regions",
    "action_gcn": "ACTION's GCN (Fang et al. 2025), which reads absolute correlations between regions",
    "plugin": "a plug-in encoder",
}


def encoder_sentences(results: Results, features: str) -> Iterator[str]:
    """Name the model, its layer and its TR. A plug-in may add a sentence, which all sites agreed on."""
    model = results.study.embedding.models[features]
    title = _TITLES.get(model.name, f"BrainLM {model.name} (Ortega Caro et al. 2024)")
    if model.layer == INPUT_LAYER:
        yield f"{features} was the input of {title}."
    elif model.layer:
        yield f"{features} came from the layer {model.layer} of {title}."
    else:
        yield f"{features} came from {title}."
    described = results.provenance.features.get(features)
    if described and METHODS_FACT in described.fingerprint:
        yield described.fingerprint[METHODS_FACT]
    if model.tr:
        yield f"For {features}, series were first resampled to a TR of {model.tr:g} s with a polyphase filter."
