"""Says what the result of a market study means: its verdict, its sentences and its charts."""
