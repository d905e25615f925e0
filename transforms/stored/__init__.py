"""The transforms that read the dataset which a change builds on."""
