"""The models of relabel-imagenet. Start with `proposals`, which finds masks, and then `labeler`."""
