"""What the sources of rows share: Parquet's columns and TFRecord's features as members."""
