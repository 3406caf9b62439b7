class LabelmillError(Exception):
    """A failure that the user can mend. Its message is shown without a traceback."""


class BadSample(Exception):
    """One sample cannot be used. The message becomes its reason in rejected.parquet."""
