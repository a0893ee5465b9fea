"""JAX's primitives by kind, each listed once. An analysis adds only its own rules."""

# Each element of the result depends on the operands' elements in the same place.
ELEMENTWISE = frozenset(
    """abs acos acosh acospi add add_any and asin asinh asinpi atan atan2 atan2pi atanh atanpi
    bessel_i0e bessel_i1e cbrt ceil clamp clz complex conj convert_element_type copy cos cosh cospi
    digamma div eq eq_to erf erf_inv erfc exp exp2 exp2m1 expm1 floor fma fmuladd ge gt igamma
    igamma_grad_a igammac imag integer_pow is_finite le le_to lgamma log log1p log2 log2p1 logistic
    lt lt_to max min mul mulhi name ne neg nextafter not one_minus_square or polygamma polynomial
    population_count pow real reduce_precision regularized_incomplete_beta rem round rsqrt select_n
    shift_left shift_right_arithmetic shift_right_logical sign sin sinh sinpi sqrt square
    stop_gradient sub tan tanh tanpi xor zeta""".split()  # noqa: SIM905
)
REDUCTIONS = (
    *("argmax", "argmin", "reduce_and", "reduce_max", "reduce_min", "reduce_or", "reduce_prod"),
    *("reduce_sum", "reduce_xor"),
)

# These return their operand, with another type, or on other devices.
COPIES = ("convert_element_type", "copy", "name")
PLACEMENTS = ("mesh_cast", "pbroadcast", "pcast", "pvary", "reshard", "sharding_constraint")
# These put elements in other places, which their parameters fix.
REARRANGING = ("broadcast_in_dim", "concatenate", "reshape", "slice", "squeeze", "transpose")
# These copy elements from place to place, wherever their integer operands and parameters say.
MOVES = (
    *("concatenate", "dynamic_slice", "dynamic_update_slice", "gather", "pad", "rev", "scatter"),
    *("slice", "split", "stack", "tile", "unstack"),
)

# These only call a jaxpr. Each has the parameter that holds it.
CALLS = {"jit": "jaxpr", "remat2": "jaxpr"} | dict.fromkeys(
    ["call", "closed_call", "eval_jaxpr"], "call_jaxpr"
)
CUSTOM_RULES = ("custom_jvp_call", "custom_vjp_call")
# With the calls that carry a derivative rule, for a reader that needs only values.
BODIES = CALLS | dict.fromkeys(CUSTOM_RULES, "call_jaxpr")
CONTROL_FLOW = ("cond", "scan", "while")

FACTORISATIONS = ("cholesky", "eigh", "lu", "qr", "svd", "triangular_solve")
COSTLY = (
    *("atan2", "cos", "exp", "expm1", "log", "log1p", "logistic", "pow", "sin", "tan", "tanh"),
    *("bessel_i0e", "bessel_i1e", "digamma", "erf", "erf_inv", "erfc", "igamma", "lgamma"),
    *("cumsum", "dot_general", "sort", *FACTORISATIONS, *CONTROL_FLOW),
)
