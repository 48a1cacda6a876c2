"""Texts with their labels, from files or from memory, for training and evaluation.

A label passes through these modules in order:

    reading        finds the columns of the files, or of a table in memory (`frames`)
    label_column   decodes each stored cell into a value, or a tuple of them
    label_forms    chooses the task, and gives each row a class, a tuple of labels or a number
    label_checks   refuses classes that are something else, such as joined tags
    splitting      sets validation rows aside, keeping `copies` of a text on one side

`scorer.train.data.dataset` calls them for training. Before the split, it has the task turn each
label into a target, which is what the loss takes.
"""
