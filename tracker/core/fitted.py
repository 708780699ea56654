"""Weights that `python -m fitting` wrote. Refit them, and do not edit them."""

SCORE_WEIGHTS = (
    1.12,  # response
    5.31,  # shape
    2.11,  # colour
    0.86,  # inside
    -1.62,  # around
    -0.49,  # usual response
    -0.22,  # usual shape
    -1.79,  # usual colour
    -0.48,  # usual inside
    0.47,  # usual around
    -1.20,  # bias
)

CONFIDENCE_WEIGHTS = (
    1.97,  # keyframe_similarity
    1.60,  # slow_keyframe_similarity
    0.97,  # fit
    1.00,  # slow_fit
    -1.16,  # response_drop
    -0.46,  # log_jump_count
    0.22,  # bias
)
