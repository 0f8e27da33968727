//! Today's code beside release 0.1.0, which is taken from git and built when these tests run.

mod build;
mod programs;
mod side_by_side;
mod worker;
