"""The open-vocabulary detector YOLO-World. Start with `network`, and then `loss`."""
