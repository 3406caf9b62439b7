"""The models of tag-images. Start with `terms`, which parses captions, and then `zero_shot`."""
