"""Reading, making and operating on rings."""
