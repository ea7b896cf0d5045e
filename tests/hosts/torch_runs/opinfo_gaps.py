"""Every entry of PyTorch 2.13's OpInfo database that does not run right and wholly on the card.

The sweep must find exactly these. When a gap closes, take it off the list.
"""

WIDE = ("float32", "float64")
REAL = (*WIDE, "float16", "bfloat16")
EVERY = (*REAL, "int64", "bool")

# The verdict of tests/hosts/torch/opinfo.py, the types that get it, and the entries.
GAPS = [
    (
        "fallback",
        WIDE,
        """
        cholesky cholesky_inverse cholesky_solve geqrf linalg.cholesky linalg.cholesky_ex
        linalg.cond linalg.det linalg.eig linalg.eigh linalg.eigvals linalg.eigvalsh
        linalg.householder_product linalg.inv linalg.inv_ex linalg.ldl_factor linalg.ldl_factor_ex
        linalg.ldl_solve linalg.lstsq linalg.lstsq.grad_oriented linalg.lu linalg.lu_factor
        linalg.lu_factor_ex linalg.lu_solve linalg.matrix_norm linalg.matrix_power
        linalg.matrix_rank linalg.matrix_rank.hermitian linalg.norm linalg.norm.subgradients_at_zero
        linalg.pinv linalg.pinv.hermitian linalg.pinv.singular linalg.qr linalg.slogdet linalg.solve
        linalg.solve_ex linalg.solve_triangular linalg.svd linalg.svdvals linalg.tensorinv
        linalg.tensorsolve logdet lu lu_solve lu_unpack norm.nuc ormqr pca_lowrank pinverse qr svd
        svd_lowrank triangular_solve
        """,
    ),
    (
        "fallback",
        (*WIDE, "int64", "bool"),
        """
        fft.fft fft.fft2 fft.fftn fft.hfft fft.hfft2 fft.hfftn fft.ifft fft.ifft2 fft.ifftn
        fft.ihfft fft.ihfft2 fft.ihfftn fft.irfft fft.irfft2 fft.irfftn fft.rfft fft.rfft2 fft.rfftn
        """,
    ),
    ("fallback", WIDE, "histogram histogramdd stft"),
    ("fallback", REAL, "_segment_reduce.lengths _segment_reduce.offsets matrix_exp"),
    ("fallback", EVERY, "hash_tensor"),
    (
        "fallback",
        ("int64",),
        """
        nn.functional.avg_pool1d nn.functional.avg_pool2d nn.functional.avg_pool3d
        nn.functional.local_response_norm nn.functional.max_pool2d nn.functional.max_pool3d
        """,
    ),
    # The device has no sparse tensors.
    ("refused", EVERY, "to_sparse"),
    ("refused", REAL, "sparse.mm.reduce"),
    ("refused", WIDE, "sparse.sampled_addmm"),
    # The CPU cannot run these, or is too inexact to be a reference.
    (
        "skipped",
        EVERY,
        """
        jiterator_2inputs_2outputs jiterator_4inputs_with_extra_args jiterator_binary
        jiterator_binary_return_by_ref jiterator_unary
        """,
    ),
    ("skipped", ("float16",), "_softmax_backward_data"),
    ("skipped", ("float64",), "special.bessel_j0 special.bessel_y1"),
    # Three gradients of one sample are 0.012 from float32's, where 0.01 is allowed. Attention's
    # gradient starts from its rounded result, and the CPU's float16 is as far off on such inputs.
    ("wrong", ("float16",), "nn.functional.scaled_dot_product_attention"),
]


def gaps_of(kind):
    return {
        name: verdict for verdict, kinds, names in GAPS if kind in kinds for name in names.split()
    }
