"""The readers' steps, joined as a node joins them."""

from fedaudit.inputs.feature_tables import all_rows_in, usable
from fedaudit.inputs.participants import ParticipantsFile


def read_participants(data, variables, sites):
    return ParticipantsFile(data).read(variables, sites).everyone


def features_in(matrix, ids):
    return usable(all_rows_in(matrix, ids, (), "x"), ids, "x")
