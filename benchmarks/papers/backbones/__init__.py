"""Pretrained networks on photographs and text, frozen and fine-tuned."""
