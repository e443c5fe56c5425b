"""The fine-tuning loop, LoRA, and resumable fine-tune tasks."""
