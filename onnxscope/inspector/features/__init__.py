"""One module for each feature of the inspector. Each is found here by itself."""
