"""The one owner of a workdir: its files, checkpoints, logs, resuming and format migrations."""
