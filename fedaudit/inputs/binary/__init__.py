"""The binary formats that `fedaudit.inputs.arrays` reads. Each gives nested dicts and lists of arrays."""
