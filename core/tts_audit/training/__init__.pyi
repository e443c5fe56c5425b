from .finetune_jobs import FinetuneSpec, get_training_settings

__all__ = ["FinetuneSpec", "get_training_settings"]
