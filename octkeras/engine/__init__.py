"""Planning a job, and carrying it out."""
