"""A model of early WAL, small enough for every order of events to be tried.

stream.py     a primary, its standby and its archive, through crashes and restarts
promotion.py  the adoption of a tail, from each state of the stream that has one
follower.py   a stock server that follows that promotion, and is then rewound
cells.py      WAL, as those three see it
search.py     the rules that can be taken out, and the search for harm
"""
