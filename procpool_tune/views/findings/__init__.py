"""What a sweep has shown, in words. Where the data is too thin, there are none."""
