"""ground-captions with one list of classes for all images: every object, each with one class."""
