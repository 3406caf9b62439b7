"""The open-set tagger RAM. Start with `network`, and then `objective`."""
