"""The numbers that decide what a cut keeps, each with its reason.

Those marked "measured" were chosen with `benchmarks/quiz.py` and `benchmarks/memory.py`. The "room" is
what the system prompt, pinned messages and the user's words leave of the window.
"""

# How deep a cut goes. Each cut costs a cache miss, and a deep one costs context.

EXCHANGES_SHARE = 0.475  # of what the record leaves goes to whole exchanges. Measured: more raises the bill.
LEAST_FREED = 0.25  # of the window, unless the user's words take more, so that cuts stay many turns apart
LEAST_FREED_WITH_SUMMARIES = 0.35  # each cut then costs a call too, so it should come no more often
# A strategy is asked to make room for some more units, and to go on only while plenty are left.
UNITS_BETWEEN_CUTS, PLENTY_OF_UNITS = 20, 100
SHALLOW_CUT, DEEP_CUT = 0.35, 0.5  # it frees between these shares of what protected units leave
FULLEST = 0.85  # a cut that left more than this share in use would soon be followed by another

# The user's words, as shares of what the protected messages leave. All stay until they pass FULLEST.

REPEATS_GO_AT = 0.5  # past this, a message that was typed again stays only once
USER_TEXT_AFTER_CUT = 0.45  # what is left when small messages must go, so that the next cut is far off
LARGE_MESSAGE = 0.25  # a message of this size goes alone, since that spares many small ones
# A block is a status that the app adds to each turn if it comes this often, with only its numbers changed.
STATUS_COPIES = 3
SHORTEST_STATUS = 60  # characters. In a shorter text the number is the point, as in "Set the limit to 5".

# What is protected, as shares of the window.

LONGEST_CHAIN = 0.35  # overlapping calls that take more are taken apart, or no cut could free them
KEPT_TOOLS_SHARE = 0.5  # for the newest exchange about each subject of the tools in `keep_tools`
OLDER_KEPT_TOOLS_SHARE = 0.25  # their older exchanges stay while all of them together take no more
MOST_TYPED_IN_LOOP = 4  # messages typed within a tool loop. More than this are an app's reminders.

# The record and the findings share one allowance.

RECORD_SHARE = 0.31  # of the room. Measured: more loses the lines that the agent is about to edit.
SMALL_RECORD_TOKENS, SMALL_RECORD_SHARE = 4000, 0.5  # so small a record may take a larger share
MOST_RECORD_TOKENS = 20_000  # so that a large window is not filled with the distant past
ESSENTIAL_SHARE = 0.7  # of the allowance at most, or the names of old files would crowd out all that is new
RECENT_CALLS_SHARE = 0.04  # of the allowance lists the newest calls in order, with their arguments
LEAST_RECENT_CALLS = 100  # tokens: about five calls
HALF_WORTH_AFTER = 8.0  # allowances of newer material halve an item's worth. Measured.
CONSIDERED = 3.0  # allowances of material are ranked. What is older would lose anyway, so it is not read.
BYTES_PER_TOKEN = 3.2  # of the record, as measured on real runs. The notes are counted once written.
NOTE_TOKENS = 60  # the note that marks a gap and lists nothing

# What an item is worth. Items are taken in order of worth. One worth FILLS_ALLOWANCE or more may take the
# last of the allowance, and one worth half of that is taken only while it is under half full. So lesser
# things stay while they are few, and never make the record large.

FILLS_ALLOWANCE = 0.6
ESSENTIAL = 10.0  # the latest plan, names of files and ids, and notice of what was too large to send
CONCLUSION = 1.0  # a sentence of a reply that ends the model's turn
REMARK = 1.0  # a sentence before a call, unless it only announces the call
LAST_REMARK = 0.7  # the last sentence before a call: in any language, that mostly announces it
NARRATION = 0.25  # "Now let me…". The call itself says as much.
CODE = 0.4  # a line of a code block, which is mostly in a file too
GENERAL_SENTENCE, BRIEF_SENTENCE = 0.85, 0.3  # factors for one with no name or number, and for "Perfect!"
HALF_WORTH_AT_CHARACTER = 4000  # of a reply, since reports put the main things first
USER_MESSAGE = 1.2  # the opening of something that the user typed, and that had to go
COMMAND = 0.4  # a call about no file or id
NOTABLE_COMMAND = 0.7  # one that failed, or that printed nothing and so was run to change something
RETRY = 1.1  # a command that succeeded after one like it had failed. It outlasts the failure.
CARRIED_QUOTE, CARRIED_NAMES = 0.7, 2.0  # lines of a note that came back as plain text, without their worth
SMALL_EDIT = 0.6  # the few lines that a call changed
FINDINGS = {
    "plan": ESSENTIAL,  # the latest list of steps that the model gave to a tool
    "answer": 1.5,  # a short result of a call that asks a question: it may be the user's decision
    "failure": 1.0,  # the lines that say why a call failed. Without them the agent tries the same again.
    "line": 0.8,  # a result of a line or two, such as a new id, which no call may fetch again
    "short": 0.5,  # a few lines more: mostly a listing or a log, soon out of date
    "report": 1.0,  # a result in prose, such as a ticket or a subagent's answer: another's conclusions
}
HALF_WORTH_AFTER_ALIKE = 0.5  # allowances of newer findings, of the same tool and kind, halve one's worth

# The sizes of what is quoted, in characters.

LONGEST_SENTENCE = 400  # a longer one is split, so that a text with no full stops can be kept in part
USER_OPENING, ARGUMENTS_OPENING = 160, 160  # enough to recognise a message or a command by
LONGEST_SHORT_RESULT = 600  # a few lines. Its call and a placeholder would cost as much as shortening saved.
LONGEST_REPORT = 4500  # a page or two. A longer one keeps its head and its tail.
LONGEST_SMALL_EDIT = 240  # a few lines. A larger change is better read from the file.
USUAL_FINDING_TOKENS, USUAL_REPORT_TOKENS = 200, 1000  # one that costs more, with its call, is worth less
NEW_WORDS_FOR_FULL_WORTH = 4  # a result with this many words that nothing newer holds has its full worth
MOST_SIGNS_IN_PROSE, FEWEST_SPACES_IN_PROSE = 0.08, 0.1  # shares of its characters. Measured.
LARGEST_FINDING = 0.3  # of the allowance, so that no one item crowds out the rest

# Ranking whole exchanges.

HORIZON = 1.25  # windows back from the newest message. Older exchanges would rank too low to stay.
LARGEST_IN_HORIZON = 0.3  # of the window: a larger unit counts as this much, or it would hide all before it
DECAY_WITHOUT_SUBJECT = 2  # the power of its age. The record and the findings hold what matters of it.
LONG_RESULT = 2000  # tokens. Past this, a result's worth grows with the square root of its size. Measured.
EXCHANGES_COMPARED = 30  # newer ones about the same subject, at most, which bounds the time of a cut
SHORTEST_USEFUL_RESULT = 500  # tokens: a result is shortened to fill the room only if this much stays

# One turn's large results, as shares of the window.

TOO_LARGE = 0.6  # results that take more would push out all other history
SHORTENED_TO, SHORTENED_AT_MOST_TO = 0.35, 0.05  # the second, if that saves cutting anything else
HUGE, HUGE_SHORTENED_TO = 2, 0.2  # the ends of such a result are only a sample, so less of them stays
SAFE_FILL = 0.7  # of the room left is filled, since a huge result is the least predictable text there is
UNKNOWN_SIZES_SHARE = 0.3  # new input whose size is a guess counts for no more, until `usage` tells

# Summaries, as shares of the window.

SINGLE_SUMMARY_SHARE = 0.15  # for a strategy that keeps one summary in place of all that went
SUMMARY_PROMPT_SHARE = 0.2  # of a summariser's window is left for the caller's instructions
STRETCH_SUMMARY_SHARE = 0.05  # for the summary of one stretch: about a tenth of what it covers
STRETCH_SUMMARY_TOKENS = 200, 4000  # its least and its most: a paragraph, and a few pages
SUMMARY_OVERRUN = 1.5  # a summary is cut off only at this multiple of its size, since its end is the plan
ALL_SUMMARIES_SHARE = 0.25  # past this the oldest are merged. Each merge loses detail, so five fit first.
SHORTEST_STRETCH = 0.2  # less than this is not worth a call, and the cut would soon come again
THINKING_TOKENS = 4000  # added to a summary's `max_tokens` where the model decides how long to think
