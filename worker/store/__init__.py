"""The storage layer: records in Redis, and files in a local directory or an S3 bucket."""
