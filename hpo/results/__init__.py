"""Works out what a study's result means, and says it in words and in charts."""
