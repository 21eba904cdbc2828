"""scikit-learn estimators, for whoever holds all the rows. No node is involved, and nothing here is used by one."""
