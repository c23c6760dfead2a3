"""The sizes at which the work takes another route.

They trade time against memory, and never change an answer. They are read as ``thresholds.NAME`` when they are
needed, so that the tests can shrink them and send small data down every route.
"""

#: A block holds about this many numbers of the design: a few megabytes, which stay in cache.
BLOCK_ENTRIES = 2**19
#: The fewest and most rows in a block. On shorter blocks, threads spend their time waiting for the interpreter.
BLOCK_ROWS = (2**12, 2**16)

#: Rows with frequencies are simply repeated, up to this many in all.
REPEATED_ROWS = 2**12

#: The least sample whose fit starts a large one.
WARM_START_ROWS = 2**13
#: With more entries in a linear design than this, a secant step is cheaper than forming J'WJ again.
SECANT_ENTRIES = 400_000

#: With more rows than this, a quantile fit solves its linear program on the rows near a pilot fit.
BAND_ROWS = 4000
#: The same for each step of a curve's quantile fit.
CURVE_BAND_ROWS = 2**13
#: The most rows of a larger whole that are held in memory at once, as for a pilot fit.
HELD_ROWS = 2**18

#: The rows that a search for starts sees at first, and if that finds nothing sound.
SEARCH_ROWS = (400, 4000)
#: This many groups of a simple curve share their candidates for starts.
SHARED_SEARCH_GROUPS = 48
#: The rows that propose a fact about the data, such as its bulk or its ties, which all the rows then confirm.
PROPOSAL_ROWS = 2000

#: The rows in one batch of groups: enough to outweigh the interpreter, also in the few members that iterate longest.
BATCH_ROWS = 2**17
#: A group of this many rows gains nothing from a batch, and is fitted alone.
LONE_GROUP_ROWS = 2**12
#: The most entries in the Jacobians of one batch of resamples: enough to outweigh the interpreter.
RESAMPLE_ENTRIES = 2**18

#: Up to this many rows, it costs little to treat every row and cluster exactly in the degrees of freedom.
EXACT_DF_ROWS = 2**12
#: The multiplications that exact degrees of freedom may take, before each test keeps only its dominant units.
EXACT_DF_COST = 1e8
#: The most numbers that one pass gathers from clusters that span partitions.
GATHERED_ENTRIES = 2**24

#: Up to this many rows, a fold of a cross-validation is copied out, not marked by zero weights.
COPIED_FOLD_ROWS = 50_000

#: The rows in one piece of a fit with absorbed effects, whose columns and levels stay in cache.
PIECE_ROWS = 2**17
#: From this many rows, sums by level repay the making of a sparse matrix.
SPARSE_SUM_ROWS = 2**14
#: A table of two absorbed factors is dense while it has at most this many cells a row.
DENSE_CELLS = 4
#: Up to this many levels beside the largest factor's, their equations are factored at once, and not iterated.
DENSE_LEVELS = 300
#: The same for finding how many effects of three or more factors are redundant. Beyond, pairs of factors give a bound.
EXACT_RANK_LEVELS = 2000
#: Up to this many rows times levels beside the largest factor's, the leverages of absorbed effects are exact.
EXACT_LEVERAGE_ENTRIES = 2**18
#: A factor with this many dummies, in a design with this many entries, is absorbed while the model is fitted.
WIDE_LEVELS, WIDE_ENTRIES = 16, 2**18
#: A matrix with this many entries, of which under this fraction are not zero, is multiplied as a sparse one.
SPARSE_ENTRIES, SPARSE_FRACTION = 2**18, 0.02

#: With random effects: the most rows in one stack of groups, and the most rows times nodes evaluated at once.
STACK_ROWS = 2**15
NODE_ENTRIES = 2**15
