"""The steps on samples: regroup, join, validate, split and map."""
