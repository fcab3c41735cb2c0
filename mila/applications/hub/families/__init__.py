"""A row for each family. Saved models name their row, so what a row fixes must stay as it is."""

from mila.applications.hub.families import decoders, encoders, seq2seq, vision

FAMILIES = encoders.ROWS | vision.ROWS | decoders.ROWS | seq2seq.ROWS
