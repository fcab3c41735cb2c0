"""`FeatureSpace`: the columns of a table, encoded for a model."""
