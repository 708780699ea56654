"""The targets' colours, which are the same on the web page and in the overlay."""

# sRGB, indexed by target modulo the length. Each has enough contrast with white text.
TARGET_COLOURS = (
    *("#e8368f", "#1f8fff", "#18a957", "#f07818", "#9b5cf6", "#0aa5b8"),
    *("#e5484d", "#a39200", "#4f5bd5", "#a0623a", "#c13fd1", "#5f7f95"),
)
