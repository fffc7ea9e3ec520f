"""Reading, running and judging test cases in the form of the web-platform-tests (WPT)."""
