"""Commands that use a dataset's labeler or backbone on their own. Start with `region_classifier`."""
