"""Every object of a list of classes: candidates, the evidence for each, and what examples teach."""
