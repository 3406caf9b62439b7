"""A dataset in other tools' formats. Start with `formats`; `replacing` guards files that were edited."""
