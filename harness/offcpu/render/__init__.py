"""One module for each way to show a matrix. Names and messages stay text in all of them."""
