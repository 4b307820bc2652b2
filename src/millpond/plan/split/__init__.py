"""One rule for each operator: how to turn it into pieces that fit."""
