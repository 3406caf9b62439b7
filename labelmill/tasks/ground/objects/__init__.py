"""ground-captions with one list of classes for all images: every object, each with one class.

The steps are `setup`, `tiles`, `teach`, `find`, `score`, `conclude` and `decide`, in that order.
"""
