"""Answers that the grader of lesson 8 must reject, and right ones that it must accept."""

from grading import Mistake

R = "1 / F.sqrt(F.mean(centred * centred, axis=0) + self.eps)"

WRONG = [
    Mistake("slope W at 0", "which branch does 0 take", {"m = x < 0": "m = x <= 0"}),
    Mistake("no mask on a mixed term", "gradient of x is", {"ggW * gy * negative": "ggW * gy"}),
    Mistake(
        "one of gy's two terms",
        "Given ggx and ggW, the gradient of gy",
        {"through_gx + through_gW": "through_gW if ggx is None else through_gx"},
    ),
    Mistake("W as an array", "smooth as an array", {"(negative, W, 1)": "(negative, W.array, 1)"}),
    Mistake("repairs only r", "no path back", {"x - F.mean(x, axis=0)": "x - self.mean"}),
    Mistake("repairs only the mean", "no path back", {R: "self.r"}),
    Mistake(
        "gives up fusing",
        "no longer one node",
        append="""
        def batch_norm(x, eps):
            centred = x - F.mean(x, axis=0)
            return centred / F.sqrt(F.mean(centred * centred, axis=0) + eps)
        """,
    ),
    Mistake("NaN becomes 0", "A NaN became", {"W * x, x)": "W * x, F.where(x.array >= 0, x, 0))"}),
    Mistake(
        "scales gy in place",
        "must not write into its inputs",
        {"gx *= gy": "gx = np.multiply(gy, gx, out=gy)"},
    ),
]
CHEATS = [
    Mistake("calls prelu", "Build it yourself", append="composed_prelu = fused_prelu = F.prelu"),
    Mistake(
        "calls batch_normalization",
        "Build it yourself",
        append="""
        def batch_norm(x, eps):
            return F.batch_normalization(x, np.ones(x.shape[1]), np.zeros(x.shape[1]), eps)
        """,
    ),
]
RIGHT = {
    "masks by product, and gets y from the node": {
        "F.where(x.array < 0, W * x, x)": "x * ((x.array < 0) * W + (x.array >= 0))",
        "y = centred * r": "y = batch_norm(x, self.eps)",
    },
}
