"""Field types: what the scan finds in a payload (`probe`), and how values are encoded (`codecs`)."""
