"""The stages of a job, written once over parcels of arrays, for any engine."""
