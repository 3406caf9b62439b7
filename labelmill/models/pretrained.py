from typing import Any

import torch

from labelmill.errors import LabelmillError


def load_transformer(kind: Any, folder: str, device: torch.device, dtype: torch.dtype, **options: Any) -> Any:
    """`kind.from_pretrained`, but quiet, and missing weights are an error rather than random."""
    from transformers import logging

    logging.disable_progress_bar()
    logging.set_verbosity_error()
    model, loading = kind.from_pretrained(folder, dtype=dtype, output_loading_info=True, **options)
    if loading["missing_keys"]:
        raise LabelmillError(f"{folder} lacks weights, such as {min(loading['missing_keys'])}.")
    return model.to(device).eval().requires_grad_(False)
