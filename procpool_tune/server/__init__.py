"""The server behind `procpool-tune serve`, which shows the report as a live page.

It is a reader in a process of its own. It follows journals, and steers a sweep through its folder,
as the command line does. app.py has the routes, and access.py decides who may use them. sweeps.py
follows the sweeps, gpu_use.py samples the GPUs, and changes.py works out what a page lacks.
"""
