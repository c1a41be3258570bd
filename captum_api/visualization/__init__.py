"""Pictures of explanations. Each plot returns a matplotlib figure that pyplot does not track."""

__all__: list[str] = []
