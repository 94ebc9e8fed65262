"""Settings, blobs, records and the queue."""
