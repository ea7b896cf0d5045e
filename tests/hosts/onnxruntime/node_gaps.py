"""Every node test of the pinned onnx package that does not pass with a kernel of ours.

The run must find exactly these. When a gap closes, take it off the list. See node_tests.py for the
verdicts.
"""

from fnmatch import fnmatchcase

# The verdict under the oldest release and under the newest, and shell patterns for the names after
# "test_". The first row that matches counts.
GAPS = [
    # No release has a kernel for these, so none can load them.
    (
        ("unloadable", "unloadable"),
        """
        adagrad* adam* bernoulli* *momentum* image_decoder_* pow_types_float32_uint64 top_k_uint64
        cast*_FLOAT4E2M1_to_* cast*_FLOAT_to_FLOAT4E2M1* *linear_float4e2m1
        """,
    ),
    # The oldest release does not know these operators, or these versions of them.
    (
        ("unloadable", "passed"),
        """
        causal_conv_* cumprod_* flexattention*_ver26 linear_attention_* range_*_expanded
        """,
    ),
    (("unloadable", "unloadable"), "flexattention*"),
    (("unloadable", "no-launch"), "bitcast_* range_*"),
    (("unloadable", "declined"), "*deform_conv_* cast_e8m0_* dft_irfft*"),
    # Types that we lack, and then operators.
    (
        ("declined", "declined"),
        """
        *_uint64* *_ui64_* cast*FLOAT[48]E* cast*INT[24]* *linear_e[45]m* *linear_*int[24]
        *string* sequence* *_sequence* *_seq *_seq_none *_opt optional_get_*
        optional_has_element_[ot]* optional_has_element_empty_optional_input
        affine_grid_?d affine_grid_?d_align_corners ai_onnx_ml_* *window *window_symmetric det_*
        dft* maxunpool_*_with_output_shape melweightmatrix regex_* scan_sum stft strnormalizer_*
        resize_*_scales_*_align_corners tfidfvectorizer_* training_dropout* unique_*
        """,
    ),
    (("folded", "folded"), "constant optional_has_element_empty_no_* shape shape_*"),
    # Views, constants and empty results.
    (
        ("no-launch", "no-launch"),
        """
        clip_default*_inbounds* constantofshape_* dropout_* einsum_scalar flatten_* identity if
        max_one_input min_one_input sum_one_input reduce_log_sum_exp_empty_set reduce_m??_empty_set
        reduce_sum_empty_set_non_* reshape_* size* slice slice_start_out_of_bounds split_*1d*
        split_*_default_axis_* split_zero_* *squeeze* transpose_all_permutations_0 tri[lu]_zero
        """,
    ),
]


def verdict_of(name, runtime):
    for (oldest, newest), patterns in GAPS:
        if any(fnmatchcase(name, f"test_{pattern}") for pattern in patterns.split()):
            return oldest if runtime == "oldest" else newest
    return "passed"
