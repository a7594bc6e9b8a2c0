"""The HTML report: one file that shows whole sweeps, and works offline.

contents.py reduces a sweep to data of a bounded size. page.py puts that into page.html, with the
style sheet and the JavaScript. In the browser, page.js is where the scripts start.
"""
