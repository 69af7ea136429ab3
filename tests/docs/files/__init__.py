"""For a page of the manual, the files that its commands read beside the package's examples."""
