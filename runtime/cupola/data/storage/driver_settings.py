"""Holds the driver's S3 endpoint and region, for an executor that has none of its own.

They are filled in only in the copy of Cupola that is sent to executors. No credential is sent.
"""

ENDPOINT: str | None = None
REGION: str | None = None
