//! The rules of tic-tac-toe. The person is X, and starts.

use outlast::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

const LINES: [[usize; 3]; 8] =
    [[0, 1, 2], [3, 4, 5], [6, 7, 8], [0, 3, 6], [1, 4, 7], [2, 5, 8], [0, 4, 8], [2, 4, 6]];

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Mark {
    #[default]
    X,
    O,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Board {
    /// By rows, from the top left.
    cells: [Option<Mark>; 9],
    turn: Mark,
}

impl Board {
    /// Fails unless a game could have led here.
    pub fn check(&self) -> Result<()> {
        let count = |mark| self.cells.iter().filter(|cell| **cell == Some(mark)).count();
        let (x, o, turn) = (count(Mark::X), count(Mark::O), self.turn);
        let why = if x != o + usize::from(turn == Mark::O) {
            format!("with {x} X and {o} O, it cannot be {turn:?}'s turn")
        } else if self.line_of(turn).is_some() {
            format!("a move was made after {turn:?} had won")
        } else {
            return Ok(());
        };
        Err(Error::bad_request(format!("no game leads to this board: {why}")))
    }

    /// The board after O's move.
    pub fn play(mut self, cell: usize) -> Result<Self> {
        let (legal, status) = (self.legal_moves(), self.status());
        let why = if legal.is_empty() {
            format!("the game is over: {status}")
        } else if self.turn != Mark::O {
            "it is X's turn".to_owned()
        } else if !legal.contains(&cell) {
            format!("cell {cell} is not free; the legal moves are {legal:?}")
        } else {
            (self.cells[cell], self.turn) = (Some(Mark::O), Mark::X);
            return Ok(self);
        };
        Err(Error::bad_request(why))
    }

    /// The board, and all that follows from it, for the page and for the model.
    pub fn snapshot(&self) -> Value {
        let marks = self.cells.iter().enumerate().map(|(i, mark)| (i.to_string(), json!(mark)));
        json!({
            "cells": self.cells,
            "turn": self.turn,
            "legal_moves": self.legal_moves(),
            "winner": self.winner(),
            "winning_line": self.winner().and_then(|mark| self.line_of(mark)),
            "status": self.status(),
            "index_map": [[0, 1, 2], [3, 4, 5], [6, 7, 8]],
            "marks_by_index": Map::from_iter(marks),
        })
    }

    fn line_of(&self, mark: Mark) -> Option<[usize; 3]> {
        LINES.into_iter().find(|line| line.iter().all(|&cell| self.cells[cell] == Some(mark)))
    }

    fn winner(&self) -> Option<Mark> {
        [Mark::X, Mark::O].into_iter().find(|&mark| self.line_of(mark).is_some())
    }

    fn legal_moves(&self) -> Vec<usize> {
        (0..9).filter(|&cell| self.cells[cell].is_none() && self.winner().is_none()).collect()
    }

    fn status(&self) -> String {
        match self.winner() {
            Some(mark) => format!("{mark:?} won"),
            None if self.legal_moves().is_empty() => "draw".to_owned(),
            None => format!("{:?} to move", self.turn),
        }
    }
}
