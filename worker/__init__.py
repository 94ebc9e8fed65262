"""The queue consumer, its compute process and the job kinds."""
